entry: shout
