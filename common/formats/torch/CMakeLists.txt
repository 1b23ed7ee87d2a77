target_sources(weightd_formats PRIVATE
  archive.cc collector.cc legacy.cc pickle.cc storage.cc torch.cc walk.cc zip.cc)
