// Our dlsym. What RTLD_NEXT and RTLD_DEFAULT find depends on who calls, which the loader takes from
// the return address. So this only chooses a function, and jumps to it with the caller's stack.
#include "libclient/preload/driver.hpp"
#include "libclient/preload/loader.hpp"

asm(R"(
  .pushsection .text
  .globl dlsym
  .type dlsym, @function
dlsym:
  .cfi_startproc
  endbr64
  .irp register, rdi, rsi, rsi
    push %\register
    .cfi_adjust_cfa_offset 8
  .endr
  call preload_choose_dlsym
  .irp register, rsi, rsi, rdi
    pop %\register
    .cfi_adjust_cfa_offset -8
  .endr
  jmp *%rax
  .cfi_endproc
  .size dlsym, . - dlsym
  .popsection
)");

namespace vrampool::preload {
namespace {

bool may_be_the_drivers(const char* name) {
  return name != nullptr && name[0] == 'c' && name[1] == 'u' && name[2] >= 'A' && name[2] <= 'Z';
}

// A program that asks whether there is a driver, or a function, must not find ours in its place.
bool is_dead_end(const void* function) {
  const std::optional<Entry> entry = entry_of_export(function);
  return entry && !exists(*entry);
}

// With the loader's own message for dlerror.
void* find_nothing(void* /*handle*/, const char* name) { return after_us(name); }

void* find_wrapper(void* handle, const char* name) {
  void* found = next_dlsym()(handle, name);
  return is_dead_end(found) ? find_nothing(handle, name) : wrap(found);
}

}  // namespace

extern "C" [[gnu::used]] Dlsym preload_choose_dlsym(void* handle, const char* name) {
  if (handle == RTLD_NEXT || !may_be_the_drivers(name)) return next_dlsym();
  if (handle != RTLD_DEFAULT) return find_wrapper;
  return is_dead_end(libcs_dlsym()(handle, name)) ? find_nothing : next_dlsym();
}

}  // namespace vrampool::preload
