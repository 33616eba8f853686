// Runs the macro PROGRAM on each row of `xs`, a row to a thread.
__global__ void run_program(const double* xs, int inputs, double t, double* ys, int outputs) {
  const double* x = xs + threadIdx.x * inputs;
  double* y = ys + threadIdx.x * outputs;
  PROGRAM
}
