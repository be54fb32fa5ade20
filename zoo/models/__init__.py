"""One file for each family of models, named after its architecture."""
