entry: any
