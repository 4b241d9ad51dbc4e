"""HTML reports: `page` renders one, and each other module builds the content for a command."""
