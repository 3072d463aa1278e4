"""What `daod adapt` chooses for the data and the device."""
