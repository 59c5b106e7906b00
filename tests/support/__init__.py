"""What the tests share: recipes to start from, the command, the lab, and real SGLang."""
