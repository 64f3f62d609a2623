// Modules and kernels. Any image loads. The kernels below are known by name, and any other is work
// that touches no memory.
#include <cstring>

#include "tests/sim/driver/serve.hpp"

using namespace vrampool::sim;
using namespace std::chrono_literals;

namespace {

using Word = std::uint32_t;

struct Launch {
  Driver& driver;
  int gpu;
  std::size_t threads;
  void** arguments;

  template <class T>
  [[nodiscard]] T argument(int index) const {
    require(arguments != nullptr, "the kernel's arguments are null");
    return *static_cast<const T*>(arguments[index]);
  }
  [[nodiscard]] Place place(int index) const { return {argument<CUdeviceptr>(index), gpu}; }
};

// Visits one word for each thread, with the value that the pattern has there.
template <class Visit>
void for_each_word(AddressSpace& space, Place words, std::size_t size, Word seed, Visit visit) {
  for_each_piece(space, words, size, [&](std::span<std::byte> bytes) {
    for (Word& word :
         std::span{reinterpret_cast<Word*>(bytes.data()), bytes.size() / sizeof(Word)}) {
      visit(word, seed);
      seed += 2654435761U;
    }
  });
}

void add_to(AddressSpace& space, Place counter, Word amount) {
  Word value = 0;
  copy_bytes(space, on_host(&value), counter, sizeof value);
  value += amount;
  copy_bytes(space, counter, on_host(&value), sizeof value);
}

// (words, seed)
Operation write_pattern(const Launch& launch) {
  const Place words = launch.place(0);
  const std::size_t size = launch.threads * sizeof(Word);
  return {.uses = {{words.address, size, words.gpu, true}},
          .step = [=, seed = launch.argument<Word>(1)](AddressSpace& space, TimePoint) {
            for_each_word(space, words, size, seed, [](Word& word, Word value) { word = value; });
            return true;
          }};
}

// (words, seed, count): adds the number of words that differ from the pattern to *count.
Operation count_off_pattern(const Launch& launch) {
  const Place words = launch.place(0);
  const Place count = launch.place(2);
  const std::size_t size = launch.threads * sizeof(Word);
  return {.uses = {{words.address, size, words.gpu, false},
                   {count.address, sizeof(Word), count.gpu, true}},
          .step = [=, seed = launch.argument<Word>(1)](AddressSpace& space, TimePoint) {
            Word off = 0;
            for_each_word(space, words, size, seed,
                          [&](Word word, Word value) { off += word != value ? 1 : 0; });
            add_to(space, count, off);
            return true;
          }};
}

// (word): counts up in it for 10 s.
Operation keep_counting(const Launch& launch) {
  const Place word = launch.place(0);
  return {.uses = {{word.address, sizeof(Word), word.gpu, true}},
          .step =
              [=, count = Word{0}](AddressSpace& space, TimePoint start) mutable {
                copy_bytes(space, word, on_host(&++count), sizeof count);
                return Clock::now() >= start + 10s;
              },
          .eager = true};
}

// (nanoseconds)
Operation spin(const Launch& launch) {
  return {.time = std::chrono::nanoseconds{launch.argument<std::int64_t>(0)}};
}

// (to, from, bytes)
Operation copy(const Launch& launch) {
  return copy_operation(launch.place(0), launch.place(1), launch.argument<std::size_t>(2));
}

// (address, bytes)
Operation read(const Launch& launch) {
  return {.uses = {{launch.place(0).address, launch.argument<std::size_t>(1), launch.gpu, false}}};
}

// (meeting, ranks): ends when it runs on that many streams of the machine, as a collective does.
// The next launches with the same number then meet each other.
Operation meet_ranks(const Launch& launch) {
  const std::int64_t ranks = launch.argument<Word>(1);
  require(ranks > 0, "a meeting needs a rank");
  Counter* const arrivals = &launch.driver.state->meeting(launch.argument<std::uint64_t>(0));
  return {.step =
              [=, complete_at = std::int64_t{0}](AddressSpace&, TimePoint) mutable {
                if (complete_at == 0) complete_at = ((*arrivals)++ / ranks + 1) * ranks;
                return *arrivals >= complete_at;
              },
          .eager = true};
}

struct Kernel {
  std::string_view name;
  Operation (*operation)(const Launch&);
};

constexpr Kernel kernels[] = {{"", [](const Launch&) { return Operation{}; }},
                              {"write_pattern", write_pattern},
                              {"count_off_pattern", count_off_pattern},
                              {"keep_counting", keep_counting},
                              {"spin", spin},
                              {"copy_bytes", copy},
                              {"read_bytes", read},
                              {"meet_ranks", meet_ranks}};

CUfunction handle_of(const Kernel& kernel) {
  return reinterpret_cast<CUfunction>(const_cast<Kernel*>(&kernel));
}

// Copies reach the memory of cuMemAlloc from every GPU, but kernels only with peer access.
void check_peers(Driver& driver, const Context& context, const Operation& operation) {
  for (const Operation::Use& use : operation.uses) {
    for (const Mapping* mapping : driver.space.covering(use.address, use.size)) {
      const int owner = mapping->allocation->label().bank;
      if (mapping->kind == Mapping::Kind::managed) continue;
      require(mapping->kind == Mapping::Kind::plain || owner == context.gpu, "GPU ", context.gpu,
              " was not given access to the stream-ordered memory at ", Hex{use.address});
      require(mapping->handle != 0 || mapping->imported || owner == context.gpu ||
                  context.peer_enabled[owner],
              "GPU ", context.gpu, " has not enabled peer access to GPU ", owner);
    }
  }
}

}  // namespace

CUresult cuModuleLoadData(CUmodule* module, const void* /*image*/) {
  return serve(__func__, Call::other, {}, [&](Driver& driver) {
    driver.current_context();
    out(module) = Driver::new_handle<CUmodule>();
  });
}

CUresult cuModuleUnload(CUmodule /*module*/) {
  return serve(__func__, Call::other, {}, [](Driver&) {});
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule /*module*/, const char* name) {
  return serve(__func__, Call::other, {}, [&](Driver&) {
    const auto* known = std::ranges::find(kernels, &out(name), &Kernel::name);
    out(function) = handle_of(known != std::end(kernels) ? *known : kernels[0]);
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z,
                        unsigned /*shared_bytes*/, CUstream handle, void** arguments,
                        void** /*extra*/) {
  return serve(__func__, Call::kernel, handle, [&](Driver& driver) {
    const auto* kernel = std::ranges::find(kernels, function, handle_of);
    if (kernel == std::end(kernels)) refuse(CUDA_ERROR_INVALID_HANDLE, function, " is no kernel");
    Stream& stream = driver.stream(handle);
    const std::size_t threads = std::size_t{grid_x} * grid_y * grid_z * block_x * block_y * block_z;
    Operation operation = kernel->operation({driver, stream.context->gpu, threads, arguments});
    try {
      operation.check(driver.space);
      check_peers(driver, *stream.context, operation);
    } catch (const Refusal& refusal) {
      // The launch succeeds, as on a GPU. It is the later calls that fail.
      driver.record_violation(kernel->name, refusal.reason);
      stream.context->broken = true;
      driver.engine.abandon(stream.context->handle, stream.context->all_work);
      return;
    }
    driver.submit(stream, std::move(operation));
  });
}
