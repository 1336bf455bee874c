"""In caller and worker alike: the data that is stored or returned."""
