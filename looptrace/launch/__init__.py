"""Starting a job or a traced block, and watching it from outside."""
