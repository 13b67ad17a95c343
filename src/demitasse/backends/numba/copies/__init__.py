"""Moving float32 values: changes of layout, padding and cropping, and copies of channels."""
