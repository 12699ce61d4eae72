"""Scripts that turn public data into the training sets of the bundled models. docs/models.md has the commands."""
