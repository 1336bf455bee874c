"""The check: run the written files, and compare their answers with the source's."""
