"""The processes of `finetide up`."""
