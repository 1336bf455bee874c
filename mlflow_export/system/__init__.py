"""In caller and worker alike: scratch folders, hashes, versions and text files."""
