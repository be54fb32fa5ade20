"""What a model is fed. A view is the only preprocessing, in training and in inference."""
