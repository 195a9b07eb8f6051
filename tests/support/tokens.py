def write_doc_files(folder):
    pass
