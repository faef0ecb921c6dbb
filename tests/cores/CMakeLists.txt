# The coordinator's, peer's and driver's cores, together in virtual time.
warmgrid_add_test(cores_test SOURCES access_test.cpp audit_test.cpp batch_test.cpp flow_test.cpp fold_test.cpp hostile_test.cpp lines_test.cpp membership_test.cpp placement_test.cpp
  rogue_coordinator_test.cpp relay_test.cpp rounds_test.cpp units_test.cpp value_trees_test.cpp volunteers_test.cpp LIBRARIES warmgrid_world warmgrid::worker)
