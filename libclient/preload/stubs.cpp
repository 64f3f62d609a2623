#include "libclient/preload/stubs.hpp"

#include <cstring>

namespace vrampool::preload {

extern "C" {
constinit std::atomic<void*> preload_real[stub_count];
constinit std::atomic<void*> preload_linked[entry_count];
constinit std::atomic<void*> preload_hooks[stub_count];
alignas(64) constinit std::atomic<bool> preload_stirred;
constinit std::atomic<bool> preload_tallies;
alignas(64) constinit std::atomic<uint64_t> preload_calls[stub_count];

[[gnu::visibility("hidden")]] extern char preload_exports[];
[[gnu::visibility("hidden")]] extern char preload_wrappers[];
}

static_assert(spare_count == 256, "The assembly has the number too.");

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
  .set entries, entry + 256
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
  lea preload_passages(%rip), %r10
  cmpb $0, (%r10,%r11)
  jne .Lgate
.Lpass:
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

  # The frame has the registers, the function, the entry and the place, and below them 12 words of
  # the caller's stack. cuTensorMapEncodeIm2colWide has the most there, which is 10.
  .balign 16
.Lgate:
  push %rbp
  .cfi_adjust_cfa_offset 8
  .cfi_offset rbp, -16
  mov %rsp, %rbp
  .cfi_def_cfa_register rbp
  sub $192, %rsp
  .set at, -96
  .irp register, rdi, rsi, rdx, rcx, r8, r9, xmm0, xmm1, rax, r11
    movq %\register, at(%rbp)
    .set at, at + 8
  .endr
  mov %r11, %rdi
  lea -96(%rbp), %rsi
  call preload_enter
  mov %rax, -16(%rbp)
  test %rax, %rax
  .set at, -96
  .irp register, rdi, rsi, rdx, rcx, r8, r9, xmm0, xmm1, rax, r11
    movq at(%rbp), %\register
    .set at, at + 8
  .endr
  jz .Lnot_in_flight
  .irp at, 0, 16, 32, 48, 64, 80
    movups 16+\at(%rbp), %xmm8
    movaps %xmm8, \at(%rsp)
  .endr
  call .Lpass
  mov -24(%rbp), %rdi
  mov -16(%rbp), %rsi
  mov %eax, %edx
  .cfi_remember_state
  leave
  .cfi_def_cfa rsp, 8
  .cfi_restore rbp
  jmp preload_leave
  .cfi_restore_state
.Lnot_in_flight:
  leave
  .cfi_def_cfa rsp, 8
  .cfi_restore rbp
  jmp .Lpass
  .cfi_endproc
  .popsection
)");

namespace {

constexpr size_t stub_size = 16;

std::optional<Entry> entry_among(const char* stubs, size_t count, const void* function) {
  const uintptr_t offset =
      reinterpret_cast<uintptr_t>(function) - reinterpret_cast<uintptr_t>(stubs);
  return offset < count * stub_size ? std::optional{offset / stub_size} : std::nullopt;
}

}  // namespace

std::optional<Entry> entry_named(const char* name) {
  for (Entry entry = 0; entry < entry_count; ++entry) {
    if (std::strcmp(names[entry], name) == 0) return entry;
  }
  return std::nullopt;
}

std::optional<Entry> entry_of_export(const void* function) {
  return entry_among(preload_exports, entry_count, function);
}

std::optional<Entry> entry_of_wrapper(const void* function) {
  return entry_among(preload_wrappers, stub_count, function);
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
