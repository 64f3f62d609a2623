target_sources(daemon PRIVATE
  accounts.cpp config.cpp deleted_leases.cpp errands.cpp log.cpp service.cpp state_folder.cpp
  worker.cpp)
