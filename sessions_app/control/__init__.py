"""One function a command, each recorded. The only code that changes anything in OpenCode."""
