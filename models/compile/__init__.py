"""From a Model and its roles to a Deployment. Each pass has a file or a folder."""
