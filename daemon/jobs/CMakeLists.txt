target_sources(daemon PRIVATE
  entry.cpp joining.cpp leases.cpp hints.cpp operators.cpp pausable.cpp proposals.cpp roster.cpp
  steps.cpp tally.cpp terms.cpp tickets.cpp)
