#include "libclient/preload/stubs.hpp"

#include <cstring>

namespace vrampool::preload {

extern "C" {
constinit std::atomic<void*> preload_real[entry_count];
constinit std::atomic<void*> preload_linked[entry_count];
constinit std::atomic<void*> preload_hooks[entry_count];
alignas(64) constinit std::atomic<bool> preload_stirred;
constinit std::atomic<bool> preload_tallies;
alignas(64) constinit std::atomic<uint64_t> preload_calls[entry_count];

[[gnu::visibility("hidden")]] extern char preload_exports[];
[[gnu::visibility("hidden")]] extern char preload_wrappers[];
}

// A stub puts its entry in r11. That, r10 and rax carry no argument of a driver's function.
asm(R"(
  .pushsection .text
  .macro stub route
    .balign 16
    endbr64
    mov $entry, %r11d
    jmp \route
    .set entry, entry + 1
  .endm
  .macro export name
    .balign 16
    .globl \name
    .type \name, @function
    \name: stub .Lfrom_export
    .size \name, . - \name
  .endm

  .cfi_startproc
  .balign 16
  .set entry, 0
preload_exports:
)"
#define ENTRY(name) "export " #name "\n"
#include "libclient/preload/entry_points.inc"
#undef ENTRY
    R"(
  .balign 16
  .set entries, entry
  .set entry, 0
preload_wrappers:
  .rept entries
    stub .Lfrom_wrapper
  .endr

.Lfrom_export:
  lea preload_linked(%rip), %rax
  mov (%rax,%r11,8), %rax
  test %rax, %rax
  jnz .Ldispatch
  .irp register, rdi, rsi, rdx, rcx, r8, r9, r11
    push %\register
    .cfi_adjust_cfa_offset 8
  .endr
  sub $16, %rsp
  .cfi_adjust_cfa_offset 16
  movq %xmm0, (%rsp)
  movq %xmm1, 8(%rsp)
  mov %r11, %rdi
  call preload_link
  movq (%rsp), %xmm0
  movq 8(%rsp), %xmm1
  add $16, %rsp
  .cfi_adjust_cfa_offset -16
  .irp register, r11, r9, r8, rcx, rdx, rsi, rdi
    pop %\register
    .cfi_adjust_cfa_offset -8
  .endr
  jmp .Ldispatch

  .balign 16
.Lfrom_wrapper:
  lea preload_real(%rip), %rax
  mov (%rax,%r11,8), %rax
.Ldispatch:
  cmpb $0, preload_stirred(%rip)
  je .Lstir
  cmpb $0, preload_tallies(%rip)
  jne .Ltally
.Lcall:
  lea preload_hooks(%rip), %r10
  mov (%r10,%r11,8), %r10
  test %r10, %r10
  jnz .Lhook
  jmp *%rax

.Lhook:
  mov %r8, %r9
  mov %rcx, %r8
  mov %rdx, %rcx
  mov %rsi, %rdx
  mov %rdi, %rsi
  mov %rax, %rdi
  jmp *%r10
.Lstir:
  movb $1, preload_stirred(%rip)
  jmp .Ldispatch
.Ltally:
  lea preload_calls(%rip), %r10
  lock incq (%r10,%r11,8)
  jmp .Lcall
  .cfi_endproc
  .popsection
)");

namespace {

constexpr size_t stub_size = 16;

std::optional<Entry> entry_among(const char* stubs, const void* function) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(function) - reinterpret_cast<uintptr_t>(stubs);
  return offset < entry_count * stub_size ? std::optional{offset / stub_size} : std::nullopt;
}

}  // namespace

std::optional<Entry> entry_named(const char* name) {
  for (Entry entry = 0; entry < entry_count; ++entry) {
    if (std::strcmp(names[entry], name) == 0) return entry;
  }
  return std::nullopt;
}

std::optional<Entry> entry_of_export(const void* function) {
  return entry_among(preload_exports, function);
}

std::optional<Entry> entry_of_wrapper(const void* function) {
  return entry_among(preload_wrappers, function);
}

void* wrapper_of(Entry entry) { return preload_wrappers + entry * stub_size; }

}  // namespace vrampool::preload

// For the GPU kit and the tests, and no part of the API: how often the entry point has been called
// since this was first asked of any.
extern "C" [[gnu::visibility("default")]] uint64_t vrampool_preload_calls(const char* name) {
  using namespace vrampool::preload;
  preload_tallies = true;
  const std::optional<Entry> entry = entry_named(name);
  return entry ? preload_calls[*entry].load() : 0;
}
