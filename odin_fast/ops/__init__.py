"""The kernels, their torch twins, and the autograd functions over them. Private."""
