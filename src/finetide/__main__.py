from finetide.cli import main

if __name__ == "__main__":  # a spawned process imports this again
    main()
