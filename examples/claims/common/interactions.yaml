entry: claims
