// The twin of `Description` in summaries/description.py, which explains it.
struct Description {
  double present, missing, lowest, highest, estimate, bias, std, cubes, below, middle, width;
};
