#include "ipc/alignment.hpp"

#include <algorithm>

namespace vrampool {
namespace {

using flatbuffers::Table;
using flatbuffers::TypeCode;
using flatbuffers::TypeTable;

flatbuffers::voffset_t offset_of(size_t field) {
  return flatbuffers::FieldIndexToOffset(static_cast<flatbuffers::voffset_t>(field));
}

// Null unless the field is a table, a struct, a union or a vector of those.
const TypeTable* type_of(const TypeTable& parent, size_t field) {
  const TypeCode code = parent.type_codes[field];
  const bool is_compound = code.base_type == flatbuffers::ET_SEQUENCE && code.sequence_ref >= 0;
  return is_compound ? parent.type_refs[code.sequence_ref]() : nullptr;
}

bool has_wide_items(TypeCode vector) {
  // Each struct of the schema has such a member.
  return vector.base_type == flatbuffers::ET_SEQUENCE || vector.base_type == flatbuffers::ET_LONG ||
         vector.base_type == flatbuffers::ET_ULONG || vector.base_type == flatbuffers::ET_DOUBLE;
}

bool field_is_aligned(const Table& table, const TypeTable& type, size_t field) {
  const TypeTable* inner = type_of(type, field);
  if (inner != nullptr && inner->st == flatbuffers::ST_UNION) {
    // The verifier has not looked into a member of a later release, and nobody reads one.
    const auto member = table.GetField<uint8_t>(offset_of(field - 1), 0);
    inner = member < inner->num_elems ? type_of(*inner, member) : nullptr;
  }
  const bool of_tables = inner != nullptr && inner->st == flatbuffers::ST_TABLE;
  const TypeCode code = type.type_codes[field];
  if (code.is_repeating == 0) {
    return !of_tables || is_aligned(*table.GetPointer<const Table*>(offset_of(field)), *inner);
  }
  const auto& items =
      *table.GetPointer<const flatbuffers::Vector<flatbuffers::Offset<Table>>*>(offset_of(field));
  if (of_tables) {
    return std::all_of(items.begin(), items.end(),
                       [&](const Table* item) { return is_aligned(*item, *inner); });
  }
  return !has_wide_items(code) || items.size() == 0 ||
         reinterpret_cast<uintptr_t>(items.Data()) % alignof(uint64_t) == 0;
}

}  // namespace

bool is_aligned(const Table& table, const TypeTable& type) {
  for (size_t field = 0; field < type.num_elems; ++field) {
    if (table.CheckField(offset_of(field)) && !field_is_aligned(table, type, field)) return false;
  }
  return true;
}

}  // namespace vrampool
