# The coordinator's, peer's and driver's cores, together in virtual time.
warmgrid_add_test(cores_test SOURCES batch_test.cpp hostile_test.cpp membership_test.cpp placement_test.cpp
  rounds_test.cpp units_test.cpp volunteers_test.cpp LIBRARIES warmgrid_world)
