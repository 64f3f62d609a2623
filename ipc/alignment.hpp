// FlatBuffers' verifier lets a vector of 8-byte items lie on a 4-byte boundary, where reading it is
// undefined. This checks each such vector, by the schema, in a buffer that the verifier has passed.
#pragma once

#include <flatbuffers/flatbuffers.h>

namespace vrampool {

bool is_aligned(const flatbuffers::Table& table, const flatbuffers::TypeTable& type);

template <class Root>
bool is_aligned(const uint8_t* buffer) {
  return is_aligned(*flatbuffers::GetRoot<flatbuffers::Table>(buffer),
                    *Root::MiniReflectTypeTable());
}

}  // namespace vrampool
