// libvrampool-sim-cudart.so has no code. It has the soname of NVIDIA's runtime, and needs the
// simulated one. Once it is loaded, dlopen("libcudart.so.13") gives it, and dlsym on that handle
// finds the simulated calls. XLA reaches the runtime that way, past any LD_PRELOAD.
