foreach(folder base config data store graph models optim plan runtime tune job weights train cli)
  add_subdirectory(${folder})
endforeach()
