target_sources(daemon PRIVATE
  blockers.cpp advice.cpp explain.cpp failure_log.cpp failures.cpp json.cpp privacy.cpp queries.cpp
  reporter.cpp strays.cpp)
