"""From a frame to an SVM's features. Nothing here knows of a file or a flag."""
