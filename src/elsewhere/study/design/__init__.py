"""What a study is asked to do, and which rows train and test."""
