vcl 4.1;
backend app { .host = "192.0.2.21"; .port = "8080"; }
sub vcl_backend_error { return (retry); }
