<?xml version="1.0" encoding="utf-8"?>
<feed xmlns="http://www.w3.org/2005/Atom">
  <title>{{ title }}</title>
  <id>{{ feed }}</id>
  <updated>{{ updated }}T00:00:00Z</updated>
  <author><name>{{ title }}</name></author>
  <link rel="self" href="{{ base }}feed.xml"/>
  <link href="{{ base }}index.html"/>
{% for item in loops|sort(attribute="modified", reverse=true) %}
  <entry>
    <title>{{ item.title }}</title>
    <id>{{ feed }}loops/{{ item.name|urlencode }}.html</id>
    <link href="{{ base }}loops/{{ item.name|urlencode }}.html"/>
    <updated>{{ item.modified }}T00:00:00Z</updated>
    <summary>{{ (item.use_when or item.summary or item.prompt)|one_line(400) }}</summary>
  </entry>
{% endfor %}
</feed>
