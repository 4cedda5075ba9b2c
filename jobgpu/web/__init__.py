"""The portal: pages made from the same queries and templates as the commands' output."""
