"""Many related fits, such as the pairs of classes, the folds and the points of a grid."""
