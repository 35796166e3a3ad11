# `finetide up`, with Prefect's runs in PostgreSQL. docs/deployment.md says how to run it.
# The passwords come from the environment, or from a file .env beside this one.
services:
  finetide:
    build: .
    command: ["up", "${FINETIDE_CONFIG:-sample}", "--host", "0.0.0.0", "--port", "4200"]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: finetide:${FINETIDE_PASSWORD:?choose a password for the UI}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
      # Each of these is passed on if it is set.
      FINETIDE_SERVE_TOKEN:
      FINETIDE_LLM_KEY:
      HF_TOKEN:
      PGPASSWORD: # of your own database, if its URL in the config has none
    ports:
      - 127.0.0.1:4200:4200
      - 127.0.0.1:8000:8000
    volumes:
      - home:/home/finetide
      - ${FINETIDE_PROJECT:-./project}:/project:ro
    depends_on:
      postgres:
        condition: service_healthy
    init: true # which reaps the processes of killed runs
    stop_grace_period: 90s # for a training to save its checkpoint
    restart: unless-stopped

  postgres:
    image: postgres:17
    environment:
      POSTGRES_DB: prefect
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, as the server that sets a new database up listens only on its socket.
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "prefect"]
      interval: 5s
      retries: 30
    restart: unless-stopped

volumes:
  home:
  postgres:
