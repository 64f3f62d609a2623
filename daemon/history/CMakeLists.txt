target_sources(daemon PRIVATE biography.cpp chronicle.cpp database.cpp job_store.cpp next_time.cpp)
