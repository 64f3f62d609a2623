target_sources(daemon PRIVATE needs.cpp placements.cpp surveyor.cpp waiting.cpp)
