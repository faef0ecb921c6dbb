add_subdirectory(knn)
