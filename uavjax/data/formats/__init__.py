"""One reader for each format. Each has `marks(survey)`, the paths that give it away, and `read(survey, marks)`."""
