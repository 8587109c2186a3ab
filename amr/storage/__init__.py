"""Where bytes come from and go to: HTTP, files and object stores."""
