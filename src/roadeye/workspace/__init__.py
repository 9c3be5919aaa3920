"""The workspace: its layout, configuration, creation and migration."""
