// The product's cuda backend, with no daemon or heap between it and the driver.

#include <array>

#include "device/open_backend.hpp"
#include "tests/gpu/contract/fixture.hpp"

namespace vrampool::gpu {
namespace {

template <class T>
T value_of(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

void require(const Result<>& result) {
  if (!result) throw std::runtime_error(result.error().message);
}

class CudaBackend : public Contract {
 protected:
  void SetUp() override {
    Contract::SetUp();
    // The backend opens NVML by name, and must get the one that goes with this driver.
    find_function("libnvidia-ml.so.1", "nvmlInit_v2");
    backend = value_of(open_backend(BackendKind::cuda));
    size = backend->devices()[0].granularity;
  }

  UniqueFd new_chunk() {
    return value_of(backend->export_fd(value_of(backend->create(0, size, Sharing::one_tenant))));
  }

  Mapping map_for_writing(Address at, const UniqueFd& fd) {
    Mapping mapping = value_of(backend->map(0, at, size, fd));
    require(backend->allow(*mapping, std::array{0}, Access::read_write));
    return mapping;
  }

  std::unique_ptr<Backend> backend;
  Bytes size;
};

TEST_F(CudaBackend, AnotherProcessReadsWhatItWrites) {
  const UniqueFd fd = new_chunk();
  const Reservation range = value_of(backend->reserve(size, 0));
  Mapping mapping = map_for_writing(range->base, fd);
  const std::array<std::uint32_t, 1> word{42};
  require(backend->write(0, range->base, std::as_bytes(std::span{word})));
  require(backend->synchronize(0));
  require(backend->unmap(mapping));

  Peer other;
  other.attach(fd.get(), size.count());
  EXPECT_EQ(other.read_word(), 42);
}

TEST_F(CudaBackend, NvmlKnowsTheDeviceByItsUuidAndCountsItsChunks) {
  const Bytes before = value_of(backend->used(0)).value();
  const auto handle = value_of(backend->create(0, 4_GiB, Sharing::one_tenant));
  EXPECT_GT(value_of(backend->used(0)).value().count(), (before + 2_GiB).count());
}

TEST_F(CudaBackend, AFullDeviceIsOutOfMemoryAndNoFault) {
  const Bytes too_much = backend->devices()[0].total.round_up(size) + size;
  EXPECT_EQ(backend->create(0, too_much, Sharing::one_tenant).status(), Status::out_of_memory);
}

TEST_F(CudaBackend, ASegmentOpensAndGrowsInsideACaptureWithoutSpoilingIt) {
  const UniqueFd fd = new_chunk();
  const auto stream = new_stream(CU_STREAM_DEFAULT);
  const Stream tag{reinterpret_cast<std::uintptr_t>(CUstream{stream})};
  CHECK_CU(cu().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));

  value_of(backend->reserve(size, 0));
  const Reservation range = value_of(backend->reserve(size, 0));
  const Mapping mapping = map_for_writing(range->base, fd);
  EXPECT_NE(value_of(backend->capture_of(0, tag)), 0);
  for (const Stream legacy : {Stream::legacy, Stream{1}}) {
    EXPECT_EQ(value_of(backend->capture_of(0, legacy)), 0);
  }

  CUgraph graph = nullptr;
  CHECK_CU(cu().cuStreamEndCapture(stream, &graph));
  EXPECT_OK(cu().cuGraphDestroy(graph));
  EXPECT_EQ(value_of(backend->capture_of(0, tag)), 0);
}

}  // namespace
}  // namespace vrampool::gpu
