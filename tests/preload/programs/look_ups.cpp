// Usage: look_ups PLUGIN
// Prints what the loader tells a program that does not link to the driver.
#include <dlfcn.h>

#include <cstdio>
#include <initializer_list>

namespace {

void show(const char* where, void* handle, const char* name) {
  const void* found = dlsym(handle, name);
  std::printf("%s, %s: %s, %s\n", where, name, found != nullptr ? "found" : "missing",
              dlerror() != nullptr ? "with an error" : "no error");
}

}  // namespace

int main(int /*count*/, char** arguments) {
  for (const char* name : {"cuInit", "cuGLInit", "cuNoSuchCall", "puts"}) {
    show("by default", RTLD_DEFAULT, name);
    show("in the program", dlopen(nullptr, RTLD_NOW), name);
  }
  show("next", RTLD_NEXT, "puts");

  void* plugin = dlopen(arguments[1], RTLD_NOW | RTLD_LOCAL);
  std::printf("the plugin's allocation: %d\n", *static_cast<int*>(dlsym(plugin, "plugin_result")));
  for (const char* name : {"plugin_finds_its_own", "plugin_finds_the_driver_next"}) {
    std::printf("%s: %d\n", name, reinterpret_cast<bool (*)()>(dlsym(plugin, name))());
  }
  for (const char* name : {"cuInit", "cuGLInit", "cuNoSuchCall", "vrampool_sim_reset"}) {
    show("in the driver", dlopen("libcuda.so.1", RTLD_NOW), name);
  }
  show("by default", RTLD_DEFAULT, "cuGLInit");
}
