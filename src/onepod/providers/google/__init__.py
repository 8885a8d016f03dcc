"""What every provider on Google Cloud needs: credentials, REST calls, keys, labels and zones."""
