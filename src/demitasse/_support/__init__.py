"""What any part may use: files, images, memory, devices, errors, and PyTorch's private names."""
