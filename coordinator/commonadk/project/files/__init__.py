"""Reading a project's files, with the line of each problem."""
