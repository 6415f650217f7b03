-- A role and a database for each side, since a desk that could write to the server's could give itself keys.
\set server_password `cat /run/secrets/server_password`
\set desk_password `cat /run/secrets/desk_password`
create role inbounds_server login password :'server_password';
create role inbounds_desk login password :'desk_password';
create database inbounds_server owner inbounds_server encoding 'UTF8' template template0;
create database inbounds_desk owner inbounds_desk encoding 'UTF8' template template0;
revoke all on database inbounds_server, inbounds_desk from public;
