foreach(folder base config data store ops graph models objectives optim plan runtime tune job weights report train
               generation diagnosis cli)
  add_subdirectory(${folder})
endforeach()
