add_library(warmgrid_transfer STATIC channel.cpp channels.cpp client.cpp conduit.cpp download.cpp ping_pong.cpp upload.cpp window.cpp)
warmgrid_add_messages(warmgrid_transfer transfer.proto)
target_link_libraries(warmgrid_transfer PUBLIC warmgrid_link)
